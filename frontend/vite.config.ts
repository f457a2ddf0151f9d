import react from "@vitejs/plugin-react";
import { defineConfig } from "vite";

const service = { target: "http://127.0.0.1:8000", changeOrigin: false };

export default defineConfig({
  // Relative to the page's <base>, which the server sets to its path prefix.
  base: "./",
  plugins: [react()],
  build: {
    outDir: "../backend/backspan/static",
    emptyOutDir: true,
    license: { fileName: "assets/licenses.txt" },
    // An offline report runs these same modules from blobs, where nothing can be preloaded by its address.
    modulePreload: false,
    cssCodeSplit: false,
  },
  server: { proxy: { "/api": service, "/vendor": service } },
});
