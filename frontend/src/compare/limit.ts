/** The most runs that are compared side by side. */
export const MAX_COMPARED_RUNS = 20;
