import { resolve } from "node:path";
import { type Command, EXIT, refusal } from "./command";
import { printJson } from "./output";

/** As in Docker, a name alone takes its value from the environment. */
function valuesOf(option: string, words: string[] = []): Record<string, string> {
  const pairs = words.map((word) => {
    const [name = "", value = process.env[name]] = word.split(/=(.*)/s);
    if (value === undefined) throw refusal("usage", `--${option} ${name} needs a variable of that name`);
    return [name, value];
  });
  return Object.fromEntries(pairs) as Record<string, string>;
}

export const build: Command = {
  options: ["file", "build-arg", "secret", "target", "push", "pull", "no-cache", "builder-image"],
  async run({ runtime, operands, options }) {
    if (operands.length > 1) throw refusal("usage", "build takes one FOLDER");
    if (options.secret?.some((word) => word.includes("="))) throw refusal("usage", "--secret takes the name of a variable, which is also the secret's id");
    const interrupted = new AbortController();
    for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => interrupted.abort(new Error("The build was interrupted")));
    try {
      const built = await runtime.buildImage({
        context: operands[0] ?? ".",
        dockerfile: options.file && resolve(options.file),
        args: valuesOf("build-arg", options["build-arg"]),
        buildSecrets: valuesOf("secret", options.secret),
        target: options.target,
        push: options.push,
        pull: options.pull,
        noCache: options["no-cache"],
        builderImage: options["builder-image"],
        onOutput: (text) => process.stderr.write(text),
        signal: interrupted.signal,
      });
      if (options.json) printJson(built);
      else console.log(built.image);
      return EXIT.ok;
    } catch (error) {
      const failure = error as Error & { code?: string };
      // The output has been shown already.
      if (failure.code === "buildFailed") failure.message = failure.message.replace(/\. Its output ends with:[^]*/, "");
      throw failure;
    } finally {
      await runtime.close();
    }
  },
};
