// The `process.env` of a module that reads it while its image is made. The object outlives that,
// so it fetches a run's own variables when one is first needed. Doing so too early spoils the image.
"use strict";
({ callHost }) => () => {
  const { shared, varying } = callHost("image_env");
  const changed = new Set();
  let isComplete = false;

  function complete(name) {
    if (isComplete) return;
    isComplete = true;
    for (const [key, value] of Object.entries(callHost("env", name))) {
      if (!changed.has(key)) shared[key] = value;
    }
  }

  const reading = (trap) => (target, name) => {
    if (varying.includes(name)) complete(name);
    return trap(target, name);
  };
  const changing = (trap) => (target, name, descriptor) => {
    changed.add(name);
    return trap(target, name, descriptor);
  };
  const listing = (trap) => (target) => {
    complete(null);
    return trap(target);
  };
  return new Proxy(shared, {
    get: reading(Reflect.get),
    has: reading(Reflect.has),
    getOwnPropertyDescriptor: reading(Reflect.getOwnPropertyDescriptor),
    defineProperty: changing(Reflect.defineProperty),
    deleteProperty: changing(Reflect.deleteProperty),
    ownKeys: listing(Reflect.ownKeys),
    preventExtensions: listing(Reflect.preventExtensions),
  });
};
