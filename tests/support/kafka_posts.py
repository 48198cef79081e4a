"""Input posts and output inspection for worker tests."""


def build_posts(*texts):
    """Return one post per text, with its index as its id."""
    return [{"id": index, "text": text} for index, text in enumerate(texts)]


def get_offsets(outputs):
    """Return the source offset of every verdict, review record or dead letter."""
    return [output["source"]["offset"] for output in outputs]
