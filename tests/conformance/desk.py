"""The refund desk that the conformance tests run: a supervisor, a researcher that it asks, and billing."""

from conformance.team import Member

QUESTION = "Please refund order ORD-4417."
TASK = "Find out if order ORD-4417 can be refunded"
FINDING = "Order ORD-4417 was lost in transit, so 42.50 is due."
ANSWER = "We have refunded 42.50 for order ORD-4417."


class Desk:
    def __init__(self, driver, model):
        self.driver, self.model = driver, model
        self.ran = []  # each tool body that was entered, with its arguments

        def lookup_order(order_id: str) -> str:
            """Look up an order."""
            self.ran.append(("lookup_order", order_id))
            return f"{order_id} cost 42.50 and was paid by card 4929-1111-2222"

        def get_terms(topic: str) -> str:
            """Read the refund terms on a topic."""
            self.ran.append(("get_terms", topic))
            return "Lost parcels are refunded in full."

        def check_fraud(customer: str) -> str:
            """Run a fraud check on a customer."""
            self.ran.append(("check_fraud", customer))
            if customer == "nobody":
                raise LookupError("no such customer as ORD-4417's")
            return "clear"

        def send_refund(order_id: str, amount: float = 500.0, key: str = "") -> str:
            """Send money back to the customer."""
            self.ran.append(("send_refund", amount, key) if key else ("send_refund", amount))
            return f"sent {amount} for {order_id} {key}"

        self.researcher = Member("researcher", [lookup_order, get_terms])
        self.billing = Member("billing", [check_fraud, send_refund])
        self.supervisor = Member("supervisor", asks=[self.researcher], hands_off_to=[self.billing])
        use = driver.use
        self.script(
            supervisor=[
                [driver.ask("researcher", TASK)],
                [driver.transfer("billing")],
                "Billing was not reached.",
            ],
            researcher=[[use("lookup_order", order_id="ORD-4417"), use("get_terms", topic="loss")], FINDING],
            billing=[[use("check_fraud", customer="C-7")], [self.refund(42.5)], ANSWER],
        )

    def refund(self, amount, **more):
        return self.driver.use("send_refund", order_id="ORD-4417", amount=amount, **more)

    def script(self, **scripts):
        for agent, steps in scripts.items():
            self.model.script[agent] = [self.driver.answer(s) if isinstance(s, str) else s for s in steps]

    def build(self, lead=None):
        return self.driver.build(lead or self.supervisor, self.model.url)

    def run(self, mode=None, lead=None):
        return self.build(lead)(QUESTION, mode or self.driver.modes[0])

    @property
    def refunds(self):
        return [entry[1] for entry in self.ran if entry[0] == "send_refund"]

    @property
    def agents_that_ran(self):
        return {heard.agent for heard in self.model.heard}
