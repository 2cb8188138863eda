# Three steps that depend on nothing run at once, and a fourth is given what they found.
# The model is scripted.
version: 1
task: Should Acme stock the Tern folding bicycle?

agents:
  market_analyst:
    role: Knows what customers want.
    prompt: researcher@1.0.0
    capabilities: [demand]
    tools: [search_surveys]
    script:
      - call: {search_surveys: {}}
      - {say: $result, delay: 0.2}
  buyer:
    role: Knows the suppliers.
    prompt: researcher@1.0.0
    capabilities: [sourcing]
    tools: [get_quotes]
    script:
      - call: {get_quotes: {}}
      - {say: $result, delay: 0.2}
  lawyer:
    role: Knows the regulations.
    prompt: researcher@1.0.0
    capabilities: [compliance]
    tools: [search_recalls]
    script:
      - call: {search_recalls: {}}
      - {say: $result, delay: 0.2}
  writer:
    role: Writes short recommendations.
    script:
      - say: "Demand: $demand Supply: $supply Risk: $risk"

steps:
  demand: {agent: market_analyst, task: Find out how many would buy it., needs: [demand]}
  supply: {agent: buyer, task: Find out what it would cost us., needs: [sourcing]}
  risk: {agent: lawyer, task: Find out whether it has been recalled., needs: [compliance], timeout: 300}
  summary:
    agent: writer
    task: Sum up the three findings.
    depends_on: [demand, supply, risk]

tools:
  search_surveys:
    description: What customers said of the product.
    returns: One in five commuters would buy it.
    effects: [read]
  get_quotes:
    description: Suppliers' prices for the product.
    returns: The best quote is 310 dollars a unit.
    effects: [read]
  search_recalls:
    description: Safety recalls of the product.
    returns: There has been no recall in five years.
    effects: [read]

budget: {model_calls: 20}
