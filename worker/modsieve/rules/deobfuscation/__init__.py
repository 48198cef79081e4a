"""Restore obfuscated spellings of the words in a policy's rules.

The normalizer de-obfuscates only the words of its lexicon, and its output must not depend on the
policy. This package restores what it leaves of other words, for rule matching only:

    z0rgbl@t      leetspeak                                              skeletons.py
    zoorgblaat    stretched letters                                      skeletons.py
    z org blat    spaced letters, which the normalizer has segmented     skeletons.py
    z*rgblat      starred letters                                        starred_words.py
    @rgblat       a leading `@`, which is normalized as a mention        mentions.py
"""
