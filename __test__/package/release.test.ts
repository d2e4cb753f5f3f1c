import { execFile, execFileSync } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { promisify } from "node:util";
import { expect, onTestFinished, test } from "vitest";
import { root } from "../../scripts/bootstrap.mjs";
import { tempFolder } from "../support/sandboxes";

/** An npm registry on loopback, and a way to run a script of ours against it. */
async function npmRegistry() {
  const [packages, broken, folder] = [new Map(), new Set(), tempFolder()];
  const server = createServer(async (request, response) => {
    const name = request.url.slice(1);
    let status = packages.has(name) ? 200 : 404;
    if (request.method === "PUT") status = packages.has(name) || broken.has(name) ? 403 : 201;
    if (status === 201) packages.set(name, await json(request));
    response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(packages.get(name) ?? {}));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  const host = `127.0.0.1:${server.address().port}`;
  writeFileSync(join(folder, "npmrc"), `//${host}/:_authToken=any\n`);
  const settings = { registry: `http://${host}`, userconfig: join(folder, "npmrc"), cache: join(folder, "cache"), update_notifier: "false" };
  const inherited = Object.entries(process.env).filter(([name]) => !/^npm_config_/i.test(name));
  const env = Object.fromEntries([...inherited, ...Object.entries(settings).map(([name, value]) => [`npm_config_${name}`, value])]);
  const run = (script, ...args) => promisify(execFile)(process.execPath, [join(root, "scripts", script), ...args], { cwd: folder, env });
  return { packages, broken, folder, run };
}

test("a publish that stopped halfway can be run again", async () => {
  const { packages, broken, folder, run } = await npmRegistry();
  mkdirSync(join(folder, "package"));
  for (const name of ["first", "second"]) {
    writeFileSync(join(folder, "package/package.json"), JSON.stringify({ name, version: "1.0.0" }));
    execFileSync("tar", ["-czf", `${name}.tgz`, "package"], { cwd: folder });
  }
  broken.add("second");
  await expect(run("publish.mjs", "first.tgz", "second.tgz")).rejects.toThrow("403");
  broken.clear();
  expect((await run("publish.mjs", "first.tgz", "second.tgz", "--", "--access", "public")).stdout).toContain("first@1.0.0 is published already");
  expect([...packages.keys()]).toEqual(["first", "second"]);
});

test("a lock file gets the checksums that it lacks, and one that cannot be had is a failure", async () => {
  const { packages, folder, run } = await npmRegistry();
  packages.set("served", { name: "served", "dist-tags": { latest: "1.0.0" }, versions: { "1.0.0": { name: "served", version: "1.0.0", dist: { integrity: "sha512-AA==" } } } });
  const entries = { "": {}, "node_modules/served": { version: "1.0.0" }, "node_modules/absent": { version: "1.0.0" } };
  writeFileSync(join(folder, "lock.json"), JSON.stringify({ packages: entries }));
  await expect(run("lock-checksums.mjs", "lock.json")).rejects.toMatchObject({ code: 1, stdout: expect.stringContaining("has no absent@1.0.0") });
  expect(JSON.parse(readFileSync(join(folder, "lock.json"), "utf8")).packages).toEqual({ ...entries, "node_modules/served": { version: "1.0.0", integrity: "sha512-AA==" } });
});

test("a checkout with Windows' settings has the guest's scripts as they are here", () => {
  const [source, copy] = [tempFolder(), tempFolder()];
  const git = (...args) => execFileSync("git", ["-c", "core.autocrlf=true", "--git-dir", join(source, ".git"), "--work-tree", root, ...args], { cwd: root, stdio: "pipe" });
  execFileSync("git", ["init", "-q", source]);
  git("add", ".gitattributes", "src/provider/injected/shell/scripts");
  git("checkout-index", "--all", `--prefix=${copy}/`);
  const script = "src/provider/injected/shell/scripts/wrapper.sh";
  expect(readFileSync(join(copy, script), "utf8")).not.toContain("\r");
});
