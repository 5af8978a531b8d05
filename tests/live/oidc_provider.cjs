// Starts oidc-provider with its own defaults and its login pages for development, which take any password.
const { readFileSync } = require("node:fs");
const { createServer } = require("node:https");
const { Provider } = require("oidc-provider");

const { port, client, users, claims } = JSON.parse(process.argv[2]);
const provider = new Provider(`https://127.0.0.1:${port}`, {
  clients: [client],
  claims,
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, ...users[sub] }) }),
});
// Its pages would fetch a font from outside.
provider.use(async (context, next) => {
  await next();
  if (typeof context.body === "string") context.body = context.body.replace(/@import url\(.*?\);/g, "");
});
const tls = { cert: readFileSync("lab.crt"), key: readFileSync("lab.key") };
createServer(tls, provider.callback()).listen(port, "127.0.0.1");
