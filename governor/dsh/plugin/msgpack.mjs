// The JSON-like part of msgpack. DSH has no package manager that could fetch a library.

function header(type, length) {
  const bytes = Buffer.allocUnsafe(5);
  bytes[0] = type;
  bytes.writeUInt32BE(length, 1);
  return bytes;
}

function* pieces(value) {
  if (value === null || value === undefined) yield Buffer.of(0xc0);
  else if (typeof value === "boolean") yield Buffer.of(value ? 0xc3 : 0xc2);
  else if (typeof value === "number") {
    const bytes = Buffer.alloc(9, Number.isSafeInteger(value) ? 0xd3 : 0xcb);
    if (Number.isSafeInteger(value)) bytes.writeBigInt64BE(BigInt(value), 1);
    else bytes.writeDoubleBE(value, 1);
    yield bytes;
  } else if (typeof value === "string") {
    const text = Buffer.from(value);
    yield* [header(0xdb, text.length), text];
  } else if (Array.isArray(value)) {
    yield header(0xdd, value.length);
    for (const item of value) yield* pieces(item);
  } else {
    const entries = Object.entries(value).filter(([, item]) => item !== undefined);
    yield header(0xdf, entries.length);
    for (const part of entries.flat()) yield* pieces(part);
  }
}

export const encode = (value) => Buffer.concat([...pieces(value)]);

export function decode(bytes) {
  let at = 0;
  const take = (size) => {
    at += size;
    return bytes.subarray(at - size, at);
  };
  const unsigned = (size) =>
    size === 8 ? Number(take(8).readBigUInt64BE()) : take(size).readUIntBE(0, size);
  const signed = (size) =>
    size === 8 ? Number(take(8).readBigInt64BE()) : take(size).readIntBE(0, size);
  const array = (length) => Array.from({ length }, next);
  const map = (length) => Object.fromEntries(Array.from({ length }, () => [next(), next()]));

  function next() {
    const type = unsigned(1);
    if (type < 0x80) return type;
    if (type < 0x90) return map(type - 0x80);
    if (type < 0xa0) return array(type - 0x90);
    if (type < 0xc0) return take(type - 0xa0).toString();
    if (type >= 0xe0) return type - 0x100;
    if (type === 0xc0) return null;
    if (type === 0xc2 || type === 0xc3) return type === 0xc3;
    if (type === 0xcb) return take(8).readDoubleBE();
    if (type >= 0xcc && type <= 0xcf) return unsigned(2 ** (type - 0xcc));
    if (type >= 0xd0 && type <= 0xd3) return signed(2 ** (type - 0xd0));
    if (type >= 0xd9 && type <= 0xdb) return take(unsigned(2 ** (type - 0xd9))).toString();
    if (type === 0xdc || type === 0xdd) return array(unsigned(2 * (type - 0xdb)));
    if (type === 0xde || type === 0xdf) return map(unsigned(2 * (type - 0xdd)));
    throw new Error(`unexpected msgpack type ${type}`);
  }
  return next();
}
