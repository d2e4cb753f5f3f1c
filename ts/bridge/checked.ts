// TypeScript lets an object lack an optional field and have another, so a renamed one would pass.
// These types compare the fields' names.

type Opaque = Uint8Array | AbortSignal;

/** The dotted path of each field, through lists and the arguments of callbacks. */
type Paths<T> = T extends ReadonlyArray<infer Item> ? Paths<Item>
  : T extends (value: infer Value) => unknown ? Paths<Value>
  : T extends Opaque ? never
  : T extends object ? { [Key in keyof T & string]-?: [T[Key]] extends [undefined] ? never : Key | `${Key}.${Paths<T[Key]>}` }[keyof T & string]
  : never;

type OptionNames<T> = T extends { options?: infer Options } ? keyof NonNullable<Options> : never;

/** Makes the compiler name the fields. */
type NoneOf<Fields> = [Fields] extends [never] ? unknown : { fieldsOnOneSideOnly: Fields };

/** `Given` has every field that Rust reads, and no argument or option that it does not. */
export type Matching<Given, Read> = Given & NoneOf<Exclude<Paths<Read>, Paths<Given>> | Exclude<keyof Given, keyof Read> | Exclude<OptionNames<Given>, OptionNames<Read>>>;

/** The result's fields are compared with those of the type that the caller expects. */
export type Checked<Methods> = {
  [Name in keyof Methods]: Methods[Name] extends (args: infer Args) => infer Result
    ? <Given extends Args, Expected = Result>(args: Matching<Given, Args> & NoInfer<NoneOf<Exclude<Paths<Result>, Paths<Expected>>>>) => Promise<Result | (Result & Expected)>
    : never;
};
