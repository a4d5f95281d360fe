// Every URL is relative, so that the console works wherever it is mounted.
const KEY = "governor-token";

export const signIn = (token) => sessionStorage.setItem(KEY, token.trim());

export async function call(method, parameters = {}) {
  const headers = { "content-type": "application/json" };
  if (sessionStorage.getItem(KEY)) headers.authorization = `Bearer ${sessionStorage.getItem(KEY)}`;
  const response = await fetch(`api/${method}`, {
    method: "POST",
    headers,
    body: JSON.stringify(parameters),
  });
  const result = await response.json().catch(() => null);
  if (response.ok) return result;
  throw Object.assign(new Error(result?.error?.message ?? `HTTP ${response.status}`), {
    code: result?.error?.code,
  });
}
