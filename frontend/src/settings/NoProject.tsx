import { Link } from "@tanstack/react-router";
import { Empty } from "../ui/states";

export function NoProject({ named, view }: { named: string | undefined; view: string }) {
  if (named === undefined) return <Empty title="No projects yet" />;
  return (
    <Empty title={`You manage no project named ${named}`}>
      <Link to="/settings" search={{ view }}>
        Show your projects
      </Link>
    </Empty>
  );
}
