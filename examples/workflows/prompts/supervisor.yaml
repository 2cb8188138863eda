id: supervisor
hash: sha256:0669484c83a0df3b7d8a15f511bddc14d6cd82e4ccba706c501327cd774699f1@1.0.0
version: 1.0.0
type: agent
owner: examples
purpose: Answer a customer by delegating to whoever has the facts.
known_risks: [A small model may answer from memory and ask nobody.]
inputs:
  shop: string
expected_output: One or two sentences for the customer.
template: |
  You answer the customers of {{ shop }}. You know nothing of their orders yourself.
  Call a tool to ask a colleague, and name the order. Then answer in one or two sentences from what you are told.
