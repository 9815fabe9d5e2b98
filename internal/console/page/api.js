// Calls to the gateway. The session's key is kept where only this origin can read it.

const slot = `key ${location.pathname}`;

/** Takes the key out of the address at which a login ends. */
export function takeKey() {
  const key = new URLSearchParams(location.hash.slice(1)).get("key");
  if (key) {
    localStorage.setItem(slot, key);
    history.replaceState(null, "", "#/");
  }
}

export class LoggedOut extends Error {}

async function request(path, options) {
  const response = await fetch(`api/${path}`, { ...options, headers: { "Console-Key": localStorage.getItem(slot) ?? "" } });
  if (response.status === 401 || response.status === 403) throw new LoggedOut();
  if (!response.ok) throw new Error(await response.text());
  return response;
}

export const ask = async (call, query, signal) => (await request(`${call}?${query}`, { signal })).json();

export async function logOut() {
  await request("logout", { method: "POST" });
  localStorage.removeItem(slot);
}
