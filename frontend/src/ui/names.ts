/** What nearly every kernel's name begins with would push the telling part out of sight. */
export const shortKernelName = (name: string) =>
  name.replace(/^void /, "").replaceAll(/at::native::|\(anonymous namespace\)::/g, "");
