import { Link } from "@tanstack/react-router";

export function Tags({ tags }: { tags: string[] }) {
  return tags.map((tag) => (
    <Link key={tag} to="/" search={{ tag }} className="tag clip" title={tag}>
      {tag}
    </Link>
  ));
}
