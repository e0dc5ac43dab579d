import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["target/", "bench/build/"] },
  js.configs.recommended,
  { rules: { eqeqeq: "error", "no-unused-expressions": "error", "prefer-const": ["error", { destructuring: "all" }] } },
  { files: ["app/web/page/**"], languageOptions: { globals: globals.browser } },
  // Some of their functions run in the page.
  { files: ["tests/**", "bench/**"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];
