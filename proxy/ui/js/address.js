// The open conversation's id lives in the URL's fragment, so links and the Back button work.

export const linkTo = (id) => `#${new URLSearchParams({ id })}`;

export const openId = () => new URLSearchParams(location.hash.slice(1)).get("id");
