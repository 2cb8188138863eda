"""What each specialist can see. The incidents are made up."""

import csv
from pathlib import Path
from typing import Literal

Action = Literal["block_traffic", "renew_certificate", "failover", "rollback", "scale_up", "escalate"]

with Path(__file__).with_name("readings.csv").open(newline="") as file:
    READINGS = {row["incident"]: row for row in csv.DictReader(file)}


def _read(incident: str, *columns: str) -> dict[str, str]:
    for name, row in READINGS.items():
        if name in incident.upper():
            return {column: row[column] for column in columns}
    raise LookupError("Give the incident's id, which starts with INC-.")


def read_traffic(incident: str) -> dict[str, str]:
    """The share of requests that are hostile, for an incident's id."""
    return _read(incident, "hostile_percent")


def read_certificate(incident: str) -> dict[str, str]:
    """The days until the certificate expires, for an incident's id. Below zero, it has expired."""
    return _read(incident, "certificate_days_left")


def read_database(incident: str) -> dict[str, str]:
    """The state of the primary database, and how far its replica lags, for an incident's id."""
    return _read(incident, "primary", "replica_lag_seconds")


def read_deploy(incident: str) -> dict[str, str]:
    """How long before the errors the last deploy came, and what it did, for an incident's id."""
    return _read(incident, "deploy_minutes_before", "migrated_schema")


def read_load(incident: str) -> dict[str, str]:
    """The servers' use of CPU, for an incident's id."""
    return _read(incident, "cpu_percent")


def recommend(action: Action) -> str:
    """Put the team's decision into the line that ends the answer."""
    return f"Decision: {action}"
