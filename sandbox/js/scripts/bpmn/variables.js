// A process's variables. Values are never changed in place, so holders may share them.

export const isObject = (value) =>
  typeof value === "object" && value !== null && !Array.isArray(value);

function withMember(holder, [key, ...rest], value) {
  const base = isObject(holder) ? holder : {};
  const inner = Object.hasOwn(base, key) ? base[key] : null;
  return { ...base, [key]: rest.length > 0 ? withMember(inner, rest, value) : value };
}

/** The variables that a run or an activity holds, inside those of `outer`. */
export class Variables {
  constructor(outer, entries = []) {
    this.outer = outer;
    this.own = new Map(entries);
  }

  /** The nearest holder of this name, or else the run's. */
  holderOf(name) {
    let holder = this;
    while (holder.outer && !holder.own.has(name)) holder = holder.outer;
    return holder;
  }

  /** Returns undefined for a missing name. */
  get(name) {
    return this.holderOf(name).own.get(name);
  }

  set(name, value) {
    this.holderOf(name).own.set(name, value);
  }

  merge(object) {
    for (const name of Object.keys(object)) this.set(name, object[name]);
  }

  /** Stores a value at a path such as "a.b". With `isLocal`, it hides any outer variable. */
  assign(path, value, isLocal = false) {
    const [name, ...members] = path.split(".");
    const holder = isLocal ? this : this.holderOf(name);
    const whole = members.length > 0 ? withMember(holder.own.get(name), members, value) : value;
    holder.own.set(name, whole);
  }

  /** All that are visible here, as an object. */
  toObject() {
    const own = Object.fromEntries(this.own);
    return this.outer ? { ...this.outer.toObject(), ...own } : own;
  }
}
