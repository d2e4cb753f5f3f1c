import { execFileSync } from "node:child_process";
import { join } from "node:path";

/** Changes a local home's database from another process. */
export function sql(home, statement) {
  const script = "import sqlite3, sys; db = sqlite3.connect(sys.argv[1], 30); rows = db.execute(sys.argv[2]).fetchall(); db.commit(); print(*(row[0] for row in rows))";
  return execFileSync("python3", ["-c", script, join(home, "db/msb.db"), statement], { encoding: "utf8" }).trim();
}
