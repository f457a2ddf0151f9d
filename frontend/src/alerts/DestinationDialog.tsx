import { useState } from "react";
import { api } from "../api/client";
import type { Schemas } from "../api/schemas";
import { useChange } from "../settings/changes";
import { Dialog } from "../ui/Dialog";
import { exactTextOf, Field, textOf } from "../ui/Field";
import { ErrorNotice } from "../ui/states";

type Kind = Schemas["Destination"]["kind"];

export const KINDS: Record<Kind, string> = { slack: "Slack", mail: "Mail", webhook: "Webhook" };

interface Props {
  project: string;
  replaced?: Schemas["Destination"];
  allowedHosts?: string[];
  onClose: () => void;
}

export function DestinationDialog({ project, replaced, allowedHosts, onClose }: Props) {
  const [kind, setKind] = useState<Kind>(replaced?.kind ?? "slack");
  const save = useChange(async (form: FormData) => {
    const body = { name: textOf(form, "name"), address: addressOf(kind, form) };
    const query = { project };
    await (replaced
      ? api.PUT("/api/v1/destinations/{destination_id}", {
          params: { query, path: { destination_id: replaced.id } },
          body,
        })
      : api.POST("/api/v1/destinations", { params: { query }, body }));
  }, onClose);
  return (
    <Dialog
      title={replaced ? `Change ${replaced.name}` : `Add a destination to ${project}`}
      onClose={onClose}
      onSubmit={save.mutate}
      action={<button className="primary">{replaced ? "Save" : "Add"}</button>}
    >
      <div className="field-pair">
        <Field
          label="Name"
          name="name"
          required
          defaultValue={replaced?.name}
          placeholder={kind === "slack" ? "#performance" : undefined}
        />
        <label className="field">
          Kind
          <select value={kind} onChange={({ target }) => setKind(target.value as Kind)}>
            {Object.entries(KINDS).map(([key, name]) => (
              <option key={key} value={key}>
                {name}
              </option>
            ))}
          </select>
        </label>
      </div>
      {kind === "slack" && (
        <Field label="Incoming webhook URL" name="url" required placeholder="https://hooks.slack.com/services/…" />
      )}
      {kind === "webhook" && <Field label="URL" name="url" required placeholder="https://example.com/alerts" />}
      {kind === "mail" && <MailFields />}
      <p className="muted">
        Only the name and the kind are shown again.{" "}
        {allowedHosts &&
          (allowedHosts.length ? `The allowed hosts are: ${allowedHosts.join(", ")}.` : "No host is allowed.")}{" "}
        An administrator adds hosts to <code>BACKSPAN_ALERT_HOSTS</code>.
      </p>
      <ErrorNotice error={save.error} />
    </Dialog>
  );
}

function MailFields() {
  return (
    <div className="field-pair">
      <Field label="Recipient" name="recipient" type="email" required />
      <Field label="Sender" name="sender" type="email" required />
      <Field label="SMTP host" name="host" required placeholder="smtp.example.com" />
      <div className="field-pair uneven">
        <label className="field">
          Security
          <select name="security">
            <option value="starttls">STARTTLS</option>
            <option value="tls">TLS</option>
            <option value="none">None</option>
          </select>
        </label>
        <Field label="Port" name="port" type="number" min={1} max={65535} placeholder="auto" />
      </div>
      <Field label="User" name="user" placeholder="optional" />
      <Field label="Password" name="password" type="password" autoComplete="new-password" placeholder="optional" />
    </div>
  );
}

function addressOf(kind: Kind, form: FormData): Schemas["NewDestination"]["address"] {
  if (kind !== "mail") return { kind, url: textOf(form, "url") };
  return {
    kind,
    host: textOf(form, "host"),
    port: Number(textOf(form, "port")) || null,
    security: textOf(form, "security") as Schemas["MailAddress"]["security"],
    user: textOf(form, "user") || null,
    password: exactTextOf(form, "password") || null,
    sender: textOf(form, "sender"),
    recipient: textOf(form, "recipient"),
  };
}
