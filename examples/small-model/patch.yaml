# Settings for a model of a billion or two parameters, on a CPU.
model: {tags: false, structured: native, temperature: 0, seed: 1, max_tokens: 160, timeout: 900}
max_turns: 5
