/** Compiles only if a `Source` is assignable to a `Target`. */
export type Accepts<Target, Source extends Target> = Source;

/** Compiles only if `Names` is empty. The error lists them. */
export type None<Names extends never> = Names;

/**
 * The public members of `T` as function properties, whose parameters, unlike a method's, are compared
 * strictly. Without the condition, the compiler would compare two of these by their `T` alone.
 */
export type Strictly<T> = T extends unknown
  ? { [Key in keyof T]: NonNullable<T[Key]> extends (...args: infer Args) => infer Result ? (...args: Args) => Result : T[Key] }
  : never;
