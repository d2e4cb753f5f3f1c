// The first worker: prepares the sandbox, starts the tests, and dies while they run.
//
//   node submit.mjs SANDBOX REPOSITORY TEST_COMMAND [PATCH]

import { IN_REPOSITORY, PATCH, REPORT, REPOSITORY, SESSION_ID, runtime, sh } from "./job.mjs";

const [name, repository, testCommand, patch] = process.argv.slice(2);

// Detached, so that the sandbox outlives this process.
const sandbox = await runtime.launchDetached({ name });
console.log(`[first] booted ${name}: ${await sh(sandbox, 'echo "$(id -un) on $(uname -sr)"')}`);

// git's index and make go by the files' times.
const { entries, bytes } = await runtime.uploadDirectory(sandbox, repository, REPOSITORY, { preserveTimestamps: true });
console.log(`[first] uploaded the repository: ${entries} entries, ${bytes} bytes`);

// The diff will be against the files as they came, committed or not.
await sh(sandbox, `${IN_REPOSITORY} && git add --all --force && git write-tree >"$job/base"`);

if (patch) {
  await runtime.uploadFile(sandbox, patch, PATCH);
  await sh(sandbox, `(${IN_REPOSITORY} && git apply --index --whitespace=nowarn) <${PATCH}`);
  console.log("[first] applied the patch");
}

await runtime.startScript(sandbox, {
  sessionId: SESSION_ID,
  command: `export REPORT="$PWD/${REPORT}"; cd ${REPOSITORY} || exit\n${testCommand}`,
  // Python holds back what it prints to a pipe, and its caches would show in the diff.
  env: { PYTHONUNBUFFERED: "1", PYTHONDONTWRITEBYTECODE: "1" },
  killAfterMs: 3 * 3_600_000,
  maxLogBytes: 100 * 2 ** 20,
});
console.log("[first] started the tests");

await runtime.getRun(sandbox, SESSION_ID).output({ follow: true }).next();
process.stdout.write("[first] saw their first output, and now dies\n", () => process.kill(process.pid, "SIGKILL"));
