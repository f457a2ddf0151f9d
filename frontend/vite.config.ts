import react from "@vitejs/plugin-react";
import { defineConfig } from "vite";

const service = { target: "http://127.0.0.1:8000", changeOrigin: false };

export default defineConfig({
  plugins: [react()],
  build: { outDir: "../backend/backspan/static", emptyOutDir: true, license: { fileName: "assets/licenses.txt" } },
  server: { proxy: { "/api": service, "/vendor": service } },
});
