// Posts to the shop, shows a refusal in `errorBox`, and says whether the request was accepted.
export async function post(path, body, errorBox) {
  errorBox.textContent = "";
  try {
    const response = await fetch(path, {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify(body),
    });
    if (!response.ok) errorBox.textContent = (await response.json()).error;
    return response.ok;
  } catch {
    errorBox.textContent = "The pizzeria does not answer.";
    return false;
  }
}
