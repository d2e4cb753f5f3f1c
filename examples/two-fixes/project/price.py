def half_of(cents):
    return cents // 2
