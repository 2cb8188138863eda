"""Running a loaded workflow on Pydantic AI."""
