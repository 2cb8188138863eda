# Each plan follows from catalogue.json by the rule in team.yaml.
- id: porto-lift
  input: Plan a trip to Porto. I must arrive by 14:00, and the hotel must have a lift.
  expected: {regex: '(?i)plan\W+T2\W+and\W+H3\b'}
- id: ghent-parking
  input: Plan a trip to Ghent. I must arrive by 20:00, and the hotel must have parking.
  expected: {regex: '(?i)plan\W+T3\W+and\W+H1\b'}
- id: graz-kitchen
  input: Plan a trip to Graz. I must arrive by 12:00, and the hotel must have a kitchen.
  expected: {regex: '(?i)plan\W+T1\W+and\W+H2\b'}
- id: turku-lift
  input: Plan a trip to Turku. I must arrive by 18:00, and the hotel must have a lift.
  expected: {regex: '(?i)plan\W+T2\W+and\W+H2\b'}
- id: porto-kitchen
  input: Plan a trip to Porto. I must arrive by 22:00, and the hotel must have a kitchen.
  expected: {regex: '(?i)plan\W+T1\W+and\W+H1\b'}
- id: ghent-lift
  input: Plan a trip to Ghent. I must arrive by 11:00, and the hotel must have a lift.
  expected: {regex: '(?i)plan\W+T1\W+and\W+H3\b'}
- id: graz-parking
  input: Plan a trip to Graz. I must arrive by 19:00, and the hotel must have parking.
  expected: {regex: '(?i)plan\W+T3\W+and\W+H3\b'}
- id: turku-kitchen
  input: Plan a trip to Turku. I must arrive by 23:00, and the hotel must have a kitchen.
  expected: {regex: '(?i)plan\W+T3\W+and\W+H1\b'}
