// As much of UAI-1 as this agent needs. docs/messages.md has the rest.
import { randomBytes } from "node:crypto";

export const REPORT = 6;
const CAPABILITY = 11;
const [INTEGER, TIMESTAMP] = [301, 303];
const [GATEWAY, EVERYTHING, PROTOCOL, GENERATED, DEFAULT_POLICY] = [20000, 20302, 20501, 20601, 20701];

// The 63,404 digits: all up to U+FFFF but white space, controls and surrogates.
const digits = Array.from({ length: 0x10000 }, (_, code) => String.fromCharCode(code))
  .filter((character) => !/[\p{White_Space}\p{Cc}\p{Cs}]/u.test(character));

/** Writes a number as an ID. */
export function id(number) {
  const [n, radix] = [BigInt(number), BigInt(digits.length)];
  return (n < radix ? "" : id(n / radix)) + digits[n % radix];
}

function message(sender, receiver, act, claims, { trace, policy, evidence }) {
  const provenance = [id(sender), [id(TIMESTAMP), new Date().toISOString()], id(GENERATED), evidence, trace, policy];
  return Buffer.from(JSON.stringify([id(1), id(sender), receiver, id(act), claims, [], provenance, []]));
}

/** The nine declarations of an agent that takes whatever the gateway does. */
export function capabilities(sender) {
  const [all, most] = [id(EVERYTHING), [id(INTEGER), 2 ** 31 - 1]];
  const claims = [all, all, all, all, all, all, most, most, all]
    .map((object, n) => [id(sender), id(20201 + n), object, id(PROTOCOL), id(1), 1]);
  const trace = id(randomBytes(8).readBigUInt64BE());
  return message(sender, id(GATEWAY), CAPABILITY, claims, { trace, policy: id(DEFAULT_POLICY), evidence: [] });
}

/** An answer without claims, which keeps the original's trace ID, policy and evidence. */
export function reply(original, sender, act) {
  const parsed = JSON.parse(original);
  const [, asker, , , , , [, , , evidence, trace, policy]] = parsed.canonical ?? parsed;
  return message(sender, asker, act, [], { trace, policy, evidence });
}
