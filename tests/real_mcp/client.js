// node client.js 1|2 COMMAND ARGS...   or   node client.js 1|2 URL TOKEN. Prints what the server gave, as JSON.
const [major, target, ...rest] = process.argv.slice(2);
const paths = {
  1: ["sdk/client/index.js", "sdk/client/stdio.js", "sdk/client/streamableHttp.js"],
  2: ["client", "client/stdio"],
}[major];
const sdk = Object.assign({}, ...(await Promise.all(paths.map((path) => import(`@modelcontextprotocol/${path}`)))));

const transport = target.startsWith("http")
  ? new sdk.StreamableHTTPClientTransport(new URL(target), { requestInit: { headers: { authorization: `Bearer ${rest[0]}` } } })
  : new sdk.StdioClientTransport({ command: target, args: rest });
const client = new sdk.Client({ name: "test", version: "1" }, major === "2" ? { versionNegotiation: { mode: "auto" } } : {});
await client.connect(transport);
const { tools } = await client.listTools();
const results = [];
for (const path of ["a.txt", "a.png", "../private.txt"]) {
  results.push(await client.callTool({ name: "read", arguments: { path } }));
}
console.log(JSON.stringify({ tools: tools.map((tool) => tool.name), results }));
await client.close();
