import { FILE } from "../offline/file";

/** The path under which the service is shown, such as "/backspan", or else "". */
export const PREFIX = FILE ? "" : new URL(document.baseURI).pathname.replace(/\/$/, "");

/** The address that the command line and clusters are given. */
export const SERVER = location.origin + PREFIX;
