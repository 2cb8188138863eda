"""The shop whose customers chat in the tests of conversations."""

from support.traced import deny

CAP = deny(id="cap", tool="send_refund", when={"sum.args.amount": {"gt": 100}})
CEILING = {"triage": {"delegates_to": ["billing"], "passes": ["read_mail", "confirm"]}}
READ, CHECK, CONFIRM = ("read_mail", {}), ("check_fraud", {}), ("confirm", {})


def refund(amount):
    return "send_refund", {"amount": amount}


class Shop:
    def __init__(self, framework, model):
        self.framework, self.model, self.ran = framework, model, []

    def chat(self, name="ann", **options):
        def send_refund(amount: float) -> str:
            """Send money back."""
            self.ran.append(amount)
            return "sent"

        def read_mail() -> str:
            """Read the customer's mail."""
            self.ran.append("read")
            return "Refund me."

        def check_fraud() -> str:
            """Run a fraud check."""
            return "clear"

        return self.framework(self.model.url, [send_refund, read_mail, check_fraud], name, **options)

    @property
    def hand_off(self):
        return self.framework.transfer, *self.framework.after_transfer

    def turn(self, chat, *calls):
        self._play(lambda: chat.say("Refund me."), calls)

    def resume(self, chat, *calls):
        self._play(chat.resume, calls)

    def _play(self, run, calls):
        self.model.queue.extend([*calls, *self.framework.answer])
        run()
        assert not self.model.queue
