# Each desk thinks that the question is the other's. The gate refuses the hand-back that would close the loop,
# and the run exits with 1. The model is scripted.
version: 1
task: Who pays for the return of order A-1001?
on_denial: stop

agents:
  billing:
    role: Handles payments.
    instructions: Returns are for shipping to decide.
    delegates_to: [shipping]
    script:
      - call: {ask_shipping: {task: $input$given}}
      - say: $result
  shipping:
    role: Handles parcels.
    instructions: Who pays is for billing to decide.
    delegates_to: [billing]
    script:
      - call: {ask_billing: {task: $given}}
      - say: $result
