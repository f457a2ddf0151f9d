import { useMutation, useQuery } from "@tanstack/react-query";
import { facetsQuery, queryClient } from "../api/queries";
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
