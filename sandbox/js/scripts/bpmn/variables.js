// A process's variables. Values are never changed in place, so holders may share them.

import { toJson } from "stele:json";

export const isObject = (value) =>
  typeof value === "object" && value !== null && !Array.isArray(value);

function withMember(holder, [key, ...rest], value) {
  const base = isObject(holder) ? holder : {};
  const inner = Object.hasOwn(base, key) ? base[key] : null;
  return { ...base, [key]: rest.length > 0 ? withMember(inner, rest, value) : value };
}

/** The variables that a run or an activity holds, inside those of `outer`. */
export class Variables {
  constructor(outer, values) {
    this.outer = outer;
    this.own = { __proto__: null, ...values };
  }

  /** The nearest holder of this name, or else the run's. */
  holderOf(name) {
    let holder = this;
    while (holder.outer && !(name in holder.own)) holder = holder.outer;
    return holder;
  }

  /** Returns undefined for a missing name. */
  get(name) {
    const value = this.own[name];
    return value === undefined ? this.outer?.get(name) : value;
  }

  merge(object) {
    for (const name in object) this.holderOf(name).own[name] = object[name];
  }

  /** Stores a value at a path such as "a.b". With `isLocal`, it hides any outer variable. */
  assign(path, value, isLocal = false) {
    const dot = path.indexOf(".");
    const name = dot < 0 ? path : path.slice(0, dot);
    const { own } = isLocal ? this : this.holderOf(name);
    own[name] = dot < 0 ? value : withMember(own[name], path.slice(dot + 1).split("."), value);
  }

  /** All that are visible here, as an object. */
  toObject() {
    return { ...this.outer?.toObject(), ...this.own };
  }

  /** As `toObject`, but in JSON. Each holder encodes a value only once. */
  toJson() {
    const visible = this.outer ? this.toObject() : this.own;
    let members = "";
    for (const name in visible) members += "," + this.holderOf(name).#memberJson(name);
    return "{" + members.slice(1) + "}";
  }

  #memberJson(name) {
    const value = this.own[name];
    this.encoded ??= { __proto__: null };
    const entry = (this.encoded[name] ??= { key: toJson(name, "A variable's name") + ":" });
    if (entry.value !== value || value === 0) {
      entry.json = entry.key + toJson(value, name);
      entry.value = value;
    }
    return entry.json;
  }
}
