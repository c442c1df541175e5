// Compiles the Kaitai file with the official compiler, and checks its parser against the vectors.
//
// Usage: node check_kaitai.js SCHEMA_FOLDER

const assert = require("node:assert/strict");
const fs = require("node:fs");
const path = require("node:path");

const yaml = require("js-yaml");
const { KaitaiStream } = require("kaitai-struct");
const compiler = require("kaitai-struct-compiler");

const read = (name) => fs.readFileSync(path.join(process.argv[2], name), "utf8");
const hex = (bytes) => Buffer.from(bytes).toString("hex");
const camelCase = (name) => name.replace(/_(.)/g, (_, letter) => letter.toUpperCase());
const stream = (wire) => new KaitaiStream(Uint8Array.from(Buffer.from(wire, "hex")).buffer);

// The runtime's own method is off by 2^32 for a negative number whose bit 31 is clear.
KaitaiStream.prototype.readS8be = function () {
  return Number(Buffer.from(this.readBytes(8)).readBigInt64BE());
};

function checkValue(type, parsed, listed) {
  if (type.endsWith("[]")) {
    assert.equal(parsed.items.length, listed.length);
    parsed.items.forEach((item, i) => checkValue(type.slice(0, -2), item, listed[i]));
  } else if (type === "bitmap") {
    const count = parsed.descriptions.reduce((sum, d) => sum + d.cardinalityMinus1 + 1, 0);
    assert.equal(count, listed.runs.reduce((sum, [first, last]) => sum + last - first + 1, 0));
  } else if (type === "i64") {
    // Kaitai's JavaScript parsers hold every number as a double.
    assert.equal(parsed, Number(listed));
  } else if (type === "bytes") {
    assert.equal(hex(parsed.value), listed);
  } else if (type === "string") {
    assert.equal(parsed.value, listed);
  } else {
    assert.equal(type === "bool" ? parsed !== 0 : parsed, listed);
  }
}

function checkMessage(family, envelope, vector) {
  const declared = family.messages.find(({ name }) => name === vector.type);
  assert.equal(envelope.message.constructor.name, vector.type);
  for (const { name, type } of declared.fields) {
    checkValue(type, envelope.message[camelCase(name)], vector.fields[name]);
  }
  const body = envelope.message.body ?? envelope.streamResponseBody ?? envelope.uploadStreamBody;
  assert.equal(hex(body ?? []), vector.body ?? "");
}

function checkFamily(Root, family) {
  const vectors = JSON.parse(read(`vectors/${family.name}.json`));
  const Envelope = Root[camelCase(`_${family.name}_envelope`)];
  const parse = ({ wire }) => new Envelope(stream(wire));

  const accepted = [...vectors.valid, ...vectors.tolerated];
  const bodiless = accepted.filter(({ name }) => name.endsWith("_header_only"));
  const whole = accepted.filter((vector) => !bodiless.includes(vector));
  whole.forEach((vector) => checkMessage(family, parse(vector), vector));
  for (const vector of bodiless) {
    // An envelope would want the body too, so parse what follows the 9 bytes of length and type.
    checkMessage(family, { message: new Root[vector.type](stream(vector.wire.slice(18))) }, vector);
  }
  for (const vector of vectors.malformed) {
    assert.throws(() => parse(vector), { name: /^(Validation|EOFError)/ }, vector.name);
  }

  if (family.framed) {
    const { frames } = new Root(stream(whole.map(({ wire }) => wire).join("")));
    assert.equal(frames.length, whole.length);
    frames.forEach((frame, i) => checkMessage(family, frame, whole[i]));
  }
  const bitmaps = vectors.bitmaps ?? [];
  for (const vector of bitmaps) {
    const input = stream(`${vector.wire}ffff`);
    checkValue("bitmap", new Root.RoaringBitmap(input), vector);
    assert.equal(input.pos, vector.wire.length / 2);
  }
  return accepted.length + vectors.malformed.length + bitmaps.length;
}

async function main() {
  const compile = (language) =>
    compiler.compile(language, yaml.load(read("spark_transport.ksy")), null, false);
  for (const language of ["cpp_stl", "csharp", "go", "java", "python"]) {
    assert.notDeepEqual(await compile(language), {});
  }

  const [source] = Object.values(await compile("javascript"));
  const generated = {};
  new Function("exports", "require", source)(generated, require);
  const { families } = JSON.parse(read("protocol.json"));
  const counts = families.map((family) => checkFamily(generated.SparkTransport, family));
  console.log(counts.reduce((sum, count) => sum + count));
}

main().catch((error) => {
  console.error(error.stack ?? String(error));
  process.exitCode = 1;
});
