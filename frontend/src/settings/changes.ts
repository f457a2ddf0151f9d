import { useMutation, useQuery } from "@tanstack/react-query";
import { facetsQuery, projectsQuery, queryClient } from "../api/queries";
import { usePermissions } from "../shell/permissions";

/** Return a mutation that refetches everything, because a setting can affect any list and the user's permissions. */
export function useChange<Given = void, Reply = unknown>(
  request: (given: Given) => Promise<Reply>,
  then?: (reply: Reply) => void,
) {
  return useMutation({
    mutationFn: request,
    onSuccess: async (reply) => {
      await queryClient.invalidateQueries();
      then?.(reply);
    },
  });
}

/** Return the projects in which the user has the permission. */
export function useProjects(permission: "read" | "manage"): string[] | undefined {
  const { may, projects } = usePermissions();
  const all = useQuery({ ...facetsQuery, enabled: may(permission) }).data?.projects;
  return may(permission) ? all : projects(permission);
}

/**
 * Return the projects that the user manages, and the one that a link names: in any case, or by a former name. Only a
 * link that names none gets the first, since a change must never go to another project than the one meant.
 */
export function useManagedProject(named: string | undefined) {
  const projects = useProjects("manage");
  const isNamed = (name: string) => name.toLowerCase() === named?.toLowerCase();
  const current =
    named === undefined ? projects?.[0] : (projects?.find((one) => one === named) ?? projects?.find(isNamed));
  const listed = useQuery({ ...projectsQuery, enabled: named !== undefined && projects !== undefined && !current });
  const renamed = listed.data?.findLast(({ former_names }) => former_names.some(isNamed))?.name;
  const project = current ?? projects?.find((one) => one === renamed);
  return { projects, project, isLoading: !projects || (!project && listed.isLoading) };
}
