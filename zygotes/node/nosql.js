// SeBS's Python `nosql` module, with promises: the app's tables, encrypted here.
// A key is its name and value, such as ['cart_id', 'c1'].
'use strict';

const store = require('./store');
const values = require('./values');
const { ConflictError, VersionError } = require('./versions');

function named(table, ...keys) {
  for (const [name, value] of keys) {
    if (typeof value !== 'string' && !Number.isSafeInteger(value)) {
      throw new TypeError(`the key ${name} is not a string or an integer`);
    }
  }
  return ['item', table, ...keys.map((key) => JSON.stringify(key))];
}

/** An item is decoded as a Map if one of its keys is not a plain string. */
function fields(item) {
  return item instanceof Map ? item : Object.entries(item ?? {});
}

function stored(data) {
  return fields(data && values.decode(data));
}

/** The item that has these lists of fields, of which a later one wins. */
function encode(...lists) {
  return values.encode(new Map(lists.flatMap((list) => [...list])));
}

function isInteger(value) {
  return typeof value === 'bigint' || Number.isSafeInteger(value);
}

/** Numbers before strings, and strings by code point, as in Python. */
function compare(a, b) {
  if (typeof a !== typeof b) return typeof a === 'number' ? -1 : 1;
  return typeof a === 'number' ? a - b : Buffer.compare(Buffer.from(a), Buffer.from(b));
}

class nosql {
  static get_instance() {
    return new nosql();
  }

  /** Gives the new version. With `{ ifVersion }`, it writes only over that version. */
  async insert(table, primary, secondary, data, options) {
    const item = encode(fields(data), [primary, secondary]);
    return store.write(named(table, primary, secondary), item, options);
  }

  /** The item, or else an error whose code is ENOENT. */
  async get(table, primary, secondary) {
    return (await this.read(table, primary, secondary)).item;
  }

  /** Gives `{ item, version }`. With `{ version }` or `{ atLeast }`, it refuses any other. */
  async read(table, primary, secondary, options) {
    const { data, version } = await store.read(named(table, primary, secondary), options);
    return { item: values.decode(data), version };
  }

  /** Sets some fields of an item, new or not, in one step. The rest is as for `insert`. */
  async update(table, primary, secondary, updates, options) {
    const changes = [...fields(updates)];
    const updated = (data) => encode(stored(data), changes, [primary, secondary]);
    return store.change(named(table, primary, secondary), updated, options);
  }

  /** Adds `by` to a field in one step, and gives the sum. A missing field counts as 0. */
  async increment(table, primary, secondary, field, by = 1) {
    const name = named(table, primary, secondary);
    if (!isInteger(by)) throw new TypeError('a counter changes by an integer');
    if (field === primary[0] || field === secondary[0]) {
      throw new RangeError(`the field ${field} is a key, and cannot be a counter`);
    }
    let total;
    await store.change(name, (data) => {
      const item = new Map(stored(data));
      const count = item.has(field) ? item.get(field) : 0;
      if (!isInteger(count)) throw new TypeError(`the field ${field} is not an integer`);
      total = BigInt(count) + BigInt(by);
      return encode(item, [[field, total], primary, secondary]);
    });
    return Number.isSafeInteger(Number(total)) ? Number(total) : total;
  }

  /** The items with that primary key, in the order of their secondary keys. */
  async query(table, primary) {
    const found = await store.readAll(named(table, primary));
    const secondary = ({ name }) => JSON.parse(name.at(-1))[1];
    found.sort((a, b) => compare(secondary(a), secondary(b)));
    return found.map(({ data }) => values.decode(data));
  }

  async delete(table, primary, secondary) {
    await store.remove(named(table, primary, secondary));
  }
}

module.exports = { ConflictError, VersionError, nosql };
