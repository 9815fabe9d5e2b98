// Who the agent is: its certificate, and its access tokens.
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { request } from "node:https";
import { join } from "node:path";
import { json } from "node:stream/consumers";

/** Reads a folder as "gateway init" and "gateway agent add" write it. */
export function readProfile(dir) {
  const read = (name) => readFileSync(join(dir, name));
  const settings = read("profile.yaml").toString();
  const setting = (key) => {
    const found = settings.match(new RegExp(`^\uFEFF?${key}: *["']?([^"'\\s]+)`, "m"));
    if (!found) throw new Error(`${join(dir, "profile.yaml")} has no ${key}`);
    return found[1];
  };
  return { id: setting("id"), grpc: setting("grpc"), url: setting("url"), ca: read("ca.pem"), cert: read("cert.pem"), key: read("key.pem") };
}

/** Gets a token, which works only together with the profile's certificate. */
export async function fetchToken({ url, ca, cert, key }) {
  const headers = { "content-type": "application/x-www-form-urlencoded" };
  const post = request(new URL("/oauth/token", url), { method: "POST", headers, ca, cert, key, agent: false, signal: AbortSignal.timeout(10_000) });
  const [response] = await once(post.end("grant_type=client_credentials"), "response");
  const answer = await json(response);
  if (!answer.access_token) throw new Error(`no token: ${answer.error_description}`);
  return { text: answer.access_token, seconds: answer.expires_in };
}
