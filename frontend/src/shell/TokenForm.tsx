import { useState } from "react";
import { accessQuery, queryClient } from "../api/queries";
import { saveToken, tokenIn } from "../api/token";
import { textOf } from "../ui/Field";

export function TokenForm({ reason }: { reason: string }) {
  const [refused, setRefused] = useState(false);
  async function signIn(form: FormData) {
    const text = textOf(form, "token");
    saveToken(tokenIn(text) ?? text);
    await queryClient.invalidateQueries(accessQuery);
    setRefused(true);
  }
  return (
    <form className="notice toolbar" action={signIn}>
      <span className="grow">
        <b>{reason}</b> Open the link that <code>backspan serve</code> printed, or paste it here.
      </span>
      {refused && <b role="alert">That token is not valid.</b>}
      <input name="token" type="password" aria-label="Token" placeholder="Link or token" required />
      <button>Sign in</button>
    </form>
  );
}
