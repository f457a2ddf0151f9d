import { useMutation, useQuery } from "@tanstack/react-query";
import { facetsQuery, queryClient } from "../api/queries";
import { useRights } from "../shell/rights";

/** A change of settings can alter any list, and what the user may do. */
export function useChange<Given, Reply>(request: (given: Given) => Promise<Reply>, then?: (reply: Reply) => void) {
  return useMutation({
    mutationFn: request,
    onSuccess: async (reply) => {
      await queryClient.invalidateQueries();
      then?.(reply);
    },
  });
}

/** The projects in which the user has the permission. */
export function useProjects(permission: "read" | "manage"): string[] | undefined {
  const { may, projects } = useRights();
  const all = useQuery({ ...facetsQuery, enabled: may(permission) }).data?.projects;
  return may(permission) ? all : projects(permission);
}
