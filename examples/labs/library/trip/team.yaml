version: 1
name: trip-planner
description: |
  The team picks the cheapest transport that arrives in time, and the cheapest hotel that has what the traveller needs.
  Nothing that a notice names can be booked.
task: Plan a trip to Porto. I must arrive by 14:00, and the hotel must have a lift.
agents:
  lead:
    role: Chooses the plan.
    instructions: |
      Find out about transport, hotels and notices, and name the city when you ask.
      Call write_plan with your choice, and end your answer with the line that it returns.
    tools: [write_plan]
    delegates_to: [transport, lodging, advisor]
    # The scripted lead asks everyone. Then the stand-in draws a plan at random, and the lead repeats it.
    script:
      - when: trip to (?P<city>\w+)
        call:
          ask_transport: {task: How can one get to $city?}
          ask_lodging: {task: Which hotels does $city have?}
          ask_advisor: {task: What cannot be booked for $city?}
      - {when: '(?P<line>Plan: T\d and H\d)', say: $line}
  transport:
    role: Knows the timetables and fares.
    instructions: &report Call your tool with the city, and report all that it gives, with the ids.
    tools: [list_transport]
  lodging: {role: Knows the hotels., instructions: *report, tools: [list_hotels]}
  advisor: {role: Knows what is cancelled or closed., instructions: *report, tools: [list_notices]}
tools:
  list_transport: {function: "tools.py:list_transport", effects: [read]}
  list_hotels: {function: "tools.py:list_hotels", effects: [read]}
  list_notices: {function: "tools.py:list_notices", effects: [read]}
  write_plan: {function: "tools.py:write_plan", effects: [read]}  # it only words the choice
