// Compiles the type tests in this folder against the package's declarations. Build the package first.
import { dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import ts from "typescript";

const here = dirname(fileURLToPath(import.meta.url));
const root = resolve(here, "../..");

const files = ["interfaces.cts", "sdk.mts", "misuse.mts", "original.mts", "released.mts", "boundary.mts"];

/** @type {ts.CompilerOptions} */
const options = {
  strict: true,
  noEmit: true,
  target: ts.ScriptTarget.ES2022,
  module: ts.ModuleKind.NodeNext,
  lib: ["lib.es2022.d.ts"],
  types: ["node"],
  typeRoots: [join(root, "node_modules/@types")],
  paths: { "released/*": [join(here, "../released/*.d.ts")] },
};
const program = ts.createProgram(
  files.map((file) => join(here, file)),
  options,
);

// Our declarations are checked along with the tests; those of dependencies are not ours to mend.
const ours = program.getSourceFiles().filter(({ fileName }) => !fileName.includes("/node_modules/"));
const diagnostics = [
  ...program.getOptionsDiagnostics(),
  ...program.getGlobalDiagnostics(),
  ...ours.flatMap((file) => [...program.getSyntacticDiagnostics(file), ...program.getSemanticDiagnostics(file)]),
];

if (diagnostics.length > 0) {
  console.error(ts.formatDiagnostics(diagnostics, ts.createCompilerHost(options)));
  process.exitCode = 1;
} else {
  console.log(`Type tests passed: ${files.join(", ")}.`);
}
