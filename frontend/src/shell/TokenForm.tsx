import { Link } from "@tanstack/react-router";
import { useState } from "react";
import { meQuery, queryClient } from "../api/queries";
import { forgetToken, saveToken, tokenIn } from "../api/token";
import { textOf } from "../ui/Field";
import { usePermissions } from "./permissions";

export function TokenForm({ reason }: { reason: string }) {
  const [refused, setRefused] = useState(false);
  const { me } = usePermissions();
  async function signIn(form: FormData) {
    const text = textOf(form, "token");
    saveToken(tokenIn(text) ?? text);
    await queryClient.invalidateQueries(meQuery);
    if (queryClient.getQueryData(meQuery.queryKey)?.via === "nobody") forgetToken();
    setRefused(true);
  }
  return (
    <form className="notice toolbar token-form" action={signIn}>
      <span className="grow">
        <b>{reason}</b> Open the link that <code>backspan serve</code> printed, or paste it here.
        {me?.is_open && me.has_users && (
          <>
            {" "}
            Or <Link to="/sign-in">use your password</Link>.
          </>
        )}
      </span>
      {refused && <b role="alert">That token is not valid.</b>}
      <input name="token" type="password" aria-label="Token" placeholder="Link or token" required />
      <button>{me?.has_users ? "Use token" : "Sign in"}</button>
    </form>
  );
}
