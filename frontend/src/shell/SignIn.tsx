import { useMutation } from "@tanstack/react-query";
import { Navigate } from "@tanstack/react-router";
import { api } from "../api/client";
import { hasSessionEnded } from "../api/identity";
import { queryClient } from "../api/queries";
import { forgetToken } from "../api/token";
import { exactTextOf, Field, textOf } from "../ui/Field";
import { Form } from "../ui/Form";
import { Empty, ErrorNotice, Title } from "../ui/states";
import { usePermissions } from "./permissions";
import { TokenForm } from "./TokenForm";

/** This is shown in place of the requested page, so that a pasted link opens once the user has signed in. */
export function SignIn() {
  const { me } = usePermissions();
  const signIn = useMutation({
    mutationFn: (form: FormData) =>
      api.POST("/api/v1/login", { body: { name: textOf(form, "name"), password: exactTextOf(form, "password") } }),
    onSuccess: () => {
      forgetToken();
      return queryClient.resetQueries();
    },
  });
  return (
    <div className="sign-in stack">
      <Title>Sign in</Title>
      {hasSessionEnded() && (
        <p className="notice" role="status">
          Your session has ended. Anything that you had not yet saved has not reached the service.
        </p>
      )}
      {me?.has_users && (
        <Form className="panel padded stack" onSubmit={signIn.mutate}>
          <h1>Sign in</h1>
          <Field label="Name" name="name" autoComplete="username" required autoFocus />
          <Field label="Password" name="password" type="password" autoComplete="current-password" required />
          <ErrorNotice error={signIn.error} />
          <button className="primary" disabled={signIn.isPending}>
            Sign in
          </button>
        </Form>
      )}
      {me?.has_owner_token && (
        <TokenForm reason={me.has_users ? "Do you run this service?" : "This Backspan needs a token."} />
      )}
      {me?.has_owner_token && !me.has_users && (
        <p className="muted">
          The server keeps the token in <code>~/.config/backspan/token</code>, which only its owner can read.
        </p>
      )}
      {!me?.has_users && !me?.has_owner_token && (
        <Empty title="This Backspan has no users yet">
          <p className="muted">Make the first administrator where the server runs, then reload this page.</p>
          <pre>docker compose exec server backspan admin create-user NAME --admin</pre>
        </Empty>
      )}
    </div>
  );
}

export function SignInPage() {
  return usePermissions().may("account") ? <Navigate to="/" /> : <SignIn />;
}
