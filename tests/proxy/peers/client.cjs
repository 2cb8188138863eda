// The official TypeScript client: node client.cjs SCENARIO ARGUMENT (URL | COMMAND ARGS...). It prints what it saw.
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");
const { StreamableHTTPClientTransport } = require("@modelcontextprotocol/sdk/client/streamableHttp.js");
const types = require("@modelcontextprotocol/sdk/types.js");

const scenarios = {
  async calls(client, calls) {
    const results = [];
    for (const call of calls) results.push(await client.callTool(call));
    return results;
  },

  async everything(client) {
    const seen = {};
    const call = (name, args, options) => client.callTool({ name, arguments: args }, undefined, options);
    seen.sum = await call("get-sum", { a: 1, b: 2.5 });
    seen.tools = await client.listTools();
    seen.image = await call("get-tiny-image", {});
    seen.structured = await call("get-structured-content", { location: "Chicago" });
    seen.prompt = await client.getPrompt({ name: "args-prompt", arguments: { city: "Zürich" } });
    seen.resources = await client.listResources();
    seen.resource = await client.readResource({ uri: seen.resources.resources[0].uri });
    seen.completion = await client.complete({
      ref: { type: "ref/prompt", name: "completable-prompt" },
      argument: { name: "department", value: "E" },
    });
    seen.sampling = await call("trigger-sampling-request", { prompt: "hello" });
    seen.elicitation = await call("trigger-elicitation-request", {});

    const steps = [];
    const slow = "trigger-long-running-operation";
    await call(slow, { duration: 0.9, steps: 3 }, { onprogress: ({ progress }) => steps.push(progress) });
    seen.progress = steps.slice(0, 2); // the client itself loses the last, if the result is right behind it
    const abort = new AbortController();
    const options = { signal: abort.signal, onprogress: () => abort.abort("enough") };
    seen.cancelled = await call(slow, { duration: 3, steps: 6 }, options).catch(String);

    const research = { name: "simulate-research-query", arguments: { topic: "gates" } };
    for await (const step of client.experimental.tasks.callToolStream(research)) {
      seen.task = step.result?.content ?? step.type;
    }
    return seen;
  },

  // Each line of input asks for a round of calls, and is answered with their times in seconds.
  async timed(client, call) {
    for await (const count of require("readline").createInterface({ input: process.stdin })) {
      const times = [];
      for (let done = 0; done < Number(count); done++) {
        const start = performance.now();
        if ((await client.callTool(call)).isError) throw new Error("the call failed");
        times.push((performance.now() - start) / 1000);
      }
      console.log(JSON.stringify(times));
    }
  },
};

async function main(scenario, argument, command, ...args) {
  const capabilities = { sampling: {}, elicitation: {}, tasks: {} };
  const client = new Client({ name: "test", version: "1" }, { capabilities });
  client.setRequestHandler(types.CreateMessageRequestSchema, ({ params }) => ({
    role: "assistant",
    model: "scripted",
    content: { type: "text", text: `You said: ${params.messages[0].content.text}` },
  }));
  client.setRequestHandler(types.ElicitRequestSchema, () => ({ action: "accept", content: { name: "Ann" } }));
  const transport = command.startsWith("http://")
    ? new StreamableHTTPClientTransport(new URL(command))
    : new StdioClientTransport({ command, args, env: process.env });
  await client.connect(transport);
  console.log(JSON.stringify((await scenarios[scenario](client, JSON.parse(argument))) ?? null));
  await transport.terminateSession?.();
  await client.close();
}

main(...process.argv.slice(2));
