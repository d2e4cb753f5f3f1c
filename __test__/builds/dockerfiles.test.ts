import { execFileSync } from "node:child_process";
import { chmodSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { BUSYBOX, BUSYBOX_NONROOT } from "../../testbed/images.mjs";
import { buildSite } from "../support/builds";
import { rejectionOf, tempFolder } from "../support/sandboxes";

test("stages, ARG, COPY, heredocs and SHELL work, and the OCI image boots with its ENV, USER and WORKDIR", async (context) => {
  const { project, inside, registry, cloud } = await buildSite(context);
  const pinned = `${registry.host}/tools@${registry.publish("tools:2", BUSYBOX_NONROOT)}`;
  const { build, folder } = project(
    `# syntax=docker/dockerfile:1
ARG TAG=absent
FROM ${registry.host}/absent AS unused
FROM ${registry.host}/tools:\${TAG} AS made
ARG GREETING=hello
RUN <<END
echo "$GREETING" >made
END
FROM BASE AS final
COPY --from=made /home/agent/made /opt/
COPY --from=${pinned} /etc/group /opt/
COPY --chown=1000 src /srv/app
COPY <<END /opt/note
a note
END
SHELL ["/bin/env", "VIA=shell", "/bin/sh", "-c"]
RUN echo $VIA >/opt/via; rm /bin/vi
ENV FROM_IMAGE="a b"
USER agent
WORKDIR /srv/app
FROM final AS later
RUN false
`,
    { "src/run.sh": "echo ran", "src/é $x": "" },
  );
  chmodSync(join(folder, "src/run.sh"), 0o755);
  symlinkSync("/etc/passwd", join(folder, "src/link"));
  execFileSync("mkfifo", [join(folder, "src/fifo")]);
  const built = await build({ args: { TAG: "2", GREETING: "it's $HOME, \"x\"\n--y", UNSET: undefined }, target: "final" });

  expect(built).toMatchObject({ image: `${registry.host}/team/app@${built.digest}`, cached: false, log: expect.stringContaining("STEP 7/11: RUN echo $VIA") });
  const shown = await inside(built, 'cd /opt; cat made note via; wc -l <group; cd - >/dev/null; echo "$FROM_IMAGE" $(id -un) $PWD; ./run.sh; readlink link; echo *; test ! -e /bin/vi');
  expect(shown).toBe("it's $HOME, \"x\"\n--y\na note\nshell\n2\na b agent /srv/app\nran\n/etc/passwd\nlink run.sh é $x\n");
  const { bytes, mediaType } = registry.paths.get("/v2/team/app/manifests/1");
  expect([mediaType, bytes.includes("docker")]).toEqual(["application/vnd.oci.image.manifest.v1+json", false]);
  expect([await cloud.sandboxes(), built.log.includes("/cache")]).toEqual([[], false]);
});

test("heredocs, WORKDIR and the names of stages mean what they do in Docker", async (context) => {
  const { project, inside } = await buildSite(context);
  const { build } = project(String.raw`FROM scratch AS Bare
WORKDIR /made
FROM BASE AS Base
USER agent
WORKDIR /home/agent/first
RUN cat <<END >piped && cat >>piped <<'OTHER'
FROM nowhere
END
$kept
OTHER
RUN <<END
#!/bin/awk -f
BEGIN { print "$0 by awk" >"script" }
END
FROM base AS Final
ARG PORT=80
COPY --from=BARE / /from-bare/
COPY <<END /site.conf
listen $PORT; root \$uri "\$1";
END
WORKDIR /etc
WORKDIR /workspace
CMD ["sh"]
`);
  const shown = await inside(await build({ target: "FINAL" }), "pwd; stat -c %U . /etc; cat /home/agent/first/* /site.conf; ls -d /from-bare/m*; ls -A / | grep -c -e ^.builder -e ^.heredoc; :");
  expect(shown).toBe('/workspace\nagent\nroot\nFROM nowhere\n$kept\n$0 by awk\nlisten 80; root $uri "$1";\n/from-bare/made\n0\n');
});

test("a .dockerignore has Docker's rules, and files from Windows give the same image", async (context) => {
  const { project, inside } = await buildSite(context);
  const files = Object.fromEntries(["a.log", "sub/b.log", "vendor/drop", "vendor/deep/keep", "sub/.env", ".git/config"].map((path) => [path, ""]));
  const [dockerfile, rules] = ["FROM BASE\nCOPY . \\\n  /app\n", "*.log\nvendor\n!vendor/**/keep\n**/.env\n.git\nDockerfile\n.*ignore\n"];
  const { build, edit, folder } = project(dockerfile, { ...files, ".dockerignore": rules, ".gitignore": "sub", ".containerignore": "*" });
  const built = await build();
  expect(await inside(built, "cd /app; find . -type f | sort")).toBe("./sub/b.log\n./vendor/deep/keep\n");

  const saved = (text) => `\uFEFF${text.replaceAll("\n", "\r\n")}`;
  edit(saved(dockerfile), { ".dockerignore": Buffer.from(saved(rules), "utf16le"), "a.log": "changed" });
  expect(await build()).toMatchObject({ image: built.image, cached: true });

  writeFileSync(join(folder, "Dockerfile.dockerignore"), "*\r!a.log");
  expect(await inside(await build(), "ls -A /app")).toBe("a.log\n");
});

test("a failed step gives its line, its exit code and the end of its output, and the steps before it are cached", async (context) => {
  const { project, cloud } = await buildSite(context);
  const start = "ARG A\nFROM BASE AS first\nRUN echo slow step\n\nFROM first\n# a comment\nRUN true && \\\n  true\n";
  const { build, edit } = project(`${start}RUN seq 100000; echo broken >&2; exit 7\nRUN true\n`);
  const error = await rejectionOf(build());
  expect(error).toMatchObject({ code: "buildFailed", line: 9, exitCode: 7, message: expect.stringMatching(/^The build failed at line 9 of the Dockerfile, with exit code 7[^]{1,2100}$/) });
  expect(error.output).toContain("99999\n100000\nbroken\n");
  expect(await cloud.sandboxes()).toEqual([]);

  edit(`${start}COPY absent /\n`);
  const next = await rejectionOf(build());
  expect([next.line, next.output]).toEqual([9, expect.stringContaining("absent")]);
  expect(next.output).not.toMatch(/^slow step/m);
});

test("what is wrong before the build is said before anything boots", async (context) => {
  const { project, creates, runtime } = await buildSite(context);
  const { build, edit, folder } = project("FROM BASE AS one\n");
  const outside = join(tempFolder(context), "secret");
  writeFileSync(outside, "hunter2");
  symlinkSync(outside, join(folder, "linked"));
  const refusals = [
    [{ context: join(folder, "absent") }, /absent.*No such file/],
    [{ context: join(folder, "Dockerfile") }, "`context` must be a folder"],
    [{ context: tempFolder(context) }, /Dockerfile.*No such file/],
    [{ dockerfile: "linked" }, "link out of the context"],
    [{ target: "two" }, "which names one"],
    [{ push: undefined }, "`push` is required on the cloud"],
    [{ push: "team/app:1" }, '"registry/name:tag"'],
    [{ push: undefined, registryAuth: { username: "u", password: "p" } }, "`registryAuth.registry` is required"],
    [{ args: { "a b": "" } }, "letters, digits"],
    [{ buildArgs: {} }, "`args`"],
    [{ secrets: {} }, "`buildSecrets`"],
    [{ tag: "a" }, "`push`"],
  ];
  for (const [options, message] of refusals) await expect(build(options)).rejects.toThrow(message);
  await expect(runtime.buildImage()).rejects.toThrow("`context`");
  for (const [dockerfile, line] of [["FROM BASE\n\nRUNN x\n", 3], ["ARG X\nFROM $X\n", 2], ["", undefined]]) {
    edit(dockerfile);
    expect(await rejectionOf(build()), dockerfile).toMatchObject({ code: "buildFailed", ...(line && { line }) });
  }
  for (const end of ["END ", "  END", ""]) {
    edit(`FROM BASE\nRUN <<END\necho\n${end}\n`);
    await expect(build()).rejects.toThrow('line 2 of the Dockerfile: its heredoc has no end. A line must hold only "END"');
  }
  edit("FROM BASE\n", { ".dockerignore": "a\n[b\n" });
  await expect(build()).rejects.toThrow(".dockerignore: line 2");
  expect(await creates()).toEqual([]);
});

test("a base that cannot be had, or a builder with no Buildah, is named, and leaves no sandbox", async (context) => {
  const { project, registry, cloud } = await buildSite(context);
  const absent = project(`FROM ${registry.host}/absent:1\n`).build();
  await expect(absent).rejects.toMatchObject({ code: "registryFailed", message: expect.stringMatching(/absent:1" could not be pulled.*manifest unknown/) });
  await expect(project("FROM BASE\n").build({ builderImage: BUSYBOX })).rejects.toThrow("has no buildah");
  await expect(project("FROM BASE\n").build({ maxBytes: 1000 })).rejects.toMatchObject({ code: "limitExceeded" });
  await expect(project("FROM BASE\nRUN head -c 9000000 /dev/urandom >/big\n").build({ maxBytes: 8e6 })).rejects.toThrow("layers are over `maxBytes`");
  expect(await cloud.sandboxes()).toEqual([]);
});
