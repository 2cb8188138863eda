"""An app that hands its agent the whole history at each turn, which a recording stores only once."""

APP = """
import mawl

FEE = 0

@mawl.tool
def pay(amount):
    with open("paid", "a") as ledger:
        print(amount, file=ledger)
    return "Paid."

@mawl.agent
def clerk(history):
    return pay(len(history) - FEE)

def talk(turns):
    histories = {"ann": [], "bob": []}
    for turn in range(turns):
        for user, history in histories.items():
            history.append({"role": "user", "content": " ".join(f"{user}{turn}.{n}" for n in range(150))})
            with mawl.scope(user=user, conversation=f"{user}-1"):
                history.append({"role": "assistant", "content": clerk(history)})

if __name__ == "__main__":
    talk(12)
"""
