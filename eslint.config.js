import js from "@eslint/js";
import { defineConfig, globalIgnores } from "eslint/config";
import globals from "globals";

// These files predate linting. Every other JavaScript file in the repository is checked.
const legacyFiles = [
  "src/lookonce/exporters/page/{detector,offline,page}.js",
  "src/lookonce/server/static/{api,dom,models,overlay,shell}.js",
  "src/lookonce/server/static/label/{bench,dialogs,editor,keys,labels,main,painting,parts,pictures,proposals,session,shapes,sheet,stage}.js",
  "src/lookonce/server/static/live/{camera,controls,file,findings,link,main,saving,transport,viewer}.js",
  "src/lookonce/server/static/train/{chart,main,models,progress,setup,words}.js",
];

export default defineConfig([
  globalIgnores([".venv/", ".uv/", "site/", ...legacyFiles]),
  js.configs.recommended,
  {
    languageOptions: { globals: globals.browser },
    rules: { eqeqeq: "error", "no-var": "error", "prefer-const": "error" },
  },
]);
