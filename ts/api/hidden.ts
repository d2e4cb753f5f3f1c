/**
 * A field that, unlike a `#private` one, can be read through a Proxy, as tracing libraries put around
 * objects. It does not show in `inspect` or JSON.
 */
export class HiddenField<Value> {
  readonly #key = Symbol("hidden");

  set(owner: object, value: Value): void {
    // Writable, or a Proxy would not be allowed to hand out a wrapped value.
    Object.defineProperty(owner, this.#key, { value, writable: true });
  }

  of(owner: object): Value {
    return Reflect.get(owner, this.#key) as Value;
  }
}
