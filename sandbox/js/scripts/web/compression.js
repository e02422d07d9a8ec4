// CompressionStream and DecompressionStream. The host does the work, a slice at a time.
"use strict";
({ callHost, bytesOf, require }) => {
  const { tagged } = require("queuing");
  const { BuiltInTransform } = require("transform");
  const FORMATS = ["gzip", "deflate", "deflate-raw"];
  const SLICE = 32 << 10; // the most that the host takes in one call
  let lastId = 0;

  function transformer(format, compresses) {
    if (!FORMATS.includes(`${format}`)) {
      throw new TypeError(`The format must be one of ${FORMATS.join(", ")}, and this is ${format}.`);
    }
    const id = ++lastId;

    function send(bytes, isLast, controller) {
      let data = bytes.toBase64();
      for (let hasMore = true; hasMore; data = "") {
        let output;
        [output, hasMore] = callHost("compress", { id, format: `${format}`, compresses, data, is_last: isLast });
        if (output) controller.enqueue(Uint8Array.fromBase64(output));
      }
    }

    return {
      transform(chunk, controller) {
        const bytes = bytesOf(chunk, "A chunk to compress or decompress");
        for (let at = 0; at < bytes.length; at += SLICE) {
          send(bytes.subarray(at, at + SLICE), false, controller);
        }
      },
      flush: (controller) => send(new Uint8Array(), true, controller),
      cancel: () => callHost("end_compression", id),
    };
  }

  class CompressionStream extends BuiltInTransform {
    constructor(format) {
      super(transformer(format, true));
    }
  }

  class DecompressionStream extends BuiltInTransform {
    constructor(format) {
      super(transformer(format, false));
    }
  }

  return tagged({ CompressionStream, DecompressionStream });
};
