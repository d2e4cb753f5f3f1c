// A small internet inside the emulated host: DNS, HTTP and HTTPS on documentation addresses.

import { execFileSync, spawn } from "node:child_process";
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer as createHttpServer } from "node:http";
import { createServer as createHttpsServer } from "node:https";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { SCRATCH } from "../../testbed/emulated-host/index.mjs";

export const isEmulatedHost = process.env.TESTBED_EMULATED === "1" && existsSync(join(SCRATCH, "job"));

/** msb gives a guest IPv4 only if the host has a route to this very address. */
export const RESOLVER = "192.0.2.1";
export const INSIDE_RANGE = "198.51.100.0/24";
export const INSIDE = "198.51.100.1";
export const OUTSIDE = "203.0.113.1";

/** Every name has an answer, so only a policy can fail a lookup. */
const addressOf = (name) => (name.startsWith("outside.") ? OUTSIDE : INSIDE);

function answerQuery(query, asked) {
  const labels = [];
  let end = 12;
  for (; query[end] > 0; end += query[end] + 1) labels.push(query.toString("ascii", end + 1, end + 1 + query[end]));
  const name = labels.join(".").toLowerCase();
  asked.push(name);
  const wantsIpv4 = query.readUInt16BE(end + 1) === 1;
  const header = [query[0], query[1], 0x81, 0x80, 0, 1, 0, Number(wantsIpv4), 0, 0, 0, 0];
  const record = [0xc0, 12, 0, 1, 0, 1, 0, 0, 14, 16, 0, 4, ...addressOf(name).split(".").map(Number)];
  return Buffer.from([...header, ...query.subarray(12, end + 5), ...(wantsIpv4 ? record : [])]);
}

function makeCertificates(folder, names) {
  const newKey = "req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256";
  const openssl = (words) => execFileSync("openssl", `${newKey} ${words}`.split(" "), { cwd: folder, stdio: "pipe" });
  openssl("-subj /CN=lab-ca -keyout ca.key -out ca.pem");
  const extensions = `-addext basicConstraints=CA:FALSE -addext subjectAltName=${names.map((name) => `DNS:${name}`).join()}`;
  openssl(`-subj /CN=lab -CA ca.pem -CAkey ca.key -keyout key.pem -out cert.pem ${extensions}`);
  return { key: readFileSync(join(folder, "key.pem")), cert: readFileSync(join(folder, "cert.pem")) };
}

/** Sandboxes booted before `close` use the lab's resolver, and `msb` trusts its certificate for `tlsNames`. */
export async function startLab(tlsNames) {
  if (!isEmulatedHost) throw new Error("The lab changes addresses and resolv.conf, so it runs only in the emulated host");
  const changeAddresses = (verb) =>
    execFileSync("ip", ["-batch", "-"], { input: [RESOLVER, INSIDE, OUTSIDE].map((ip) => `address ${verb} ${ip}/32 dev lo\n`).join("") });
  const folder = mkdtempSync(join(tmpdir(), "lab-"));
  const resolvConf = readFileSync("/etc/resolv.conf");
  const certificate = makeCertificates(folder, tlsNames);
  changeAddresses("add");
  writeFileSync("/etc/resolv.conf", `nameserver ${RESOLVER}\n`);
  process.env.SSL_CERT_FILE = join(folder, "ca.pem");

  const asked = [];
  const dns = createSocket("udp4", (query, peer) => dns.send(answerQuery(query, asked), peer.port, peer.address));
  await once(dns.bind(53, RESOLVER), "listening");

  const requests = [];
  const serve = async (request, response) => {
    const body = Buffer.concat(await request.toArray()).toString();
    requests.push({ url: request.url, headers: request.headers, body });
    response.end("served");
  };
  const servers = [
    createHttpServer(serve).listen(80, INSIDE),
    createHttpServer(serve).listen(80, OUTSIDE),
    createHttpsServer(certificate, serve).listen(443, INSIDE),
    createHttpsServer(certificate, serve).listen(8443, INSIDE),
  ];
  await Promise.all(servers.map((server) => once(server, "listening")));

  return {
    /** The names that the resolver was asked for. */
    asked,
    requests,
    close() {
      dns.close();
      for (const server of servers) server.close().closeAllConnections();
      delete process.env.SSL_CERT_FILE;
      writeFileSync("/etc/resolv.conf", resolvConf);
      changeAddresses("del");
      rmSync(folder, { recursive: true });
    },
  };
}

/** The lab's machine is on a link that has global addresses, and its router leads to `REMOTE`. */
export const LAN = {
  "its own IPv6 address": "2001:db8:1::10",
  "an IPv6 neighbour": "2001:db8:1::20",
  "a neighbour under a prefix that it has no address in": "2001:db8:2::20",
  "its own IPv4 address": "198.51.100.130",
  "an IPv4 neighbour": "198.51.100.140",
};
export const REMOTE = ["2001:db8:99::1", "203.0.113.99"];

/** Serves HTTP on each of those, the neighbours and `REMOTE` from a network namespace. Gives a function that ends it all. */
export async function startLan() {
  if (!isEmulatedHost) throw new Error("The LAN changes addresses and routes, so it exists only in the emulated host");
  const [own6, neighbour6, otherPrefix, own4, neighbour4] = Object.values(LAN);
  const serve = 'require("node:http").createServer((_, response) => response.end("served")).listen(8080, "::", () => console.log("up"))';
  const [here, there] = [spawn(process.execPath, ["-e", serve]), spawn("unshare", ["--net", process.execPath, "-e", serve])];
  await Promise.all([here, there].map((server) => once(server.stdout, "data")));
  const ip = (pid, ...lines) => execFileSync("nsenter", ["--net", "--target", `${pid}`, "ip", "-batch", "-"], { input: `${lines.join("\n")}\n` });
  ip(here.pid, `link add lan type veth peer name lan netns ${there.pid}`, "link set lan up", `address add ${own6}/64 dev lan nodad`, `address add ${own4}/25 dev lan`);
  const addresses = [`${neighbour6}/64 nodad`, `${otherPrefix}/64 nodad`, `${neighbour4}/25`, `${REMOTE[0]}/128 nodad`, `${REMOTE[1]}/32`];
  ip(there.pid, "link set lan up", ...addresses.map((address) => `address add ${address.replace(/\/\d+/, "$& dev lan")}`));
  ip(here.pid, "route add 2001:db8:2::/64 dev lan", `route add 2001:db8::/32 via ${neighbour6}`, `route add 203.0.113.0/24 via ${neighbour4}`);
  // The link ends with the namespace.
  return () => [here, there].forEach((server) => server.kill());
}

/** Busybox's TLS checks no certificate, so the guest gets this machine's openssl. Gives the command that runs it. */
export async function installOpenssl(runtime, handle) {
  const libraries = execFileSync("ldd", ["/usr/bin/openssl"], { encoding: "utf8" }).match(/\/\S+/g);
  const files = ["/usr/bin/openssl", ...libraries].map((path) => ({ source: readFileSync(path), destination: `/tmp/openssl${path}` }));
  await runtime.uploadBundle(handle, { files });
  const loader = `/tmp/openssl${libraries.find((path) => path.includes("/ld-"))}`;
  await runtime.exec(handle, `chmod +x ${loader}`);
  return `${loader} --library-path /tmp/openssl/lib/x86_64-linux-gnu /tmp/openssl/usr/bin/openssl`;
}
